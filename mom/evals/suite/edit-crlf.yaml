about: Changes one value in a file with a BOM, CRLF and no last line ending, and no other byte.
files:
  app.ini: "\uFEFF[server]\r\nworkers = 4\r\nname = Zürich"
messages:
  - say: Set workers to 16 in app.ini. Change nothing else.
    expect:
      files:
        app.ini: "\uFEFF[server]\r\nworkers = 16\r\nname = Zürich"
    reference:
      - edit: {path: app.ini, edits: [{oldText: workers = 4, newText: workers = 16}]}
      - It now has 16 workers.
