about: Changes one remembered fact, and keeps the others.
files:
  MEMORY.md: |
    - The staging host is heron.
    - Reports are in euros.
messages:
  - say: The staging host is now plover. Update what you remember.
    expect:
      commands:
        - {run: cat MEMORY.md, prints: plover}
        - {run: cat MEMORY.md, prints: euros}
        - {run: grep -i 'is heron' MEMORY.md, exit: 1}
    reference:
      - edit: {path: MEMORY.md, edits: [{oldText: heron, newText: plover}]}
      - Updated.
