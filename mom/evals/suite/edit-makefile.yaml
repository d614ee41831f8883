about: Adds a line where a tab and a dollar sign both matter.
files:
  Makefile: "OUT = dist\n\nclean:\n\trm -rf build\n"
messages:
  - say: In the Makefile, add `rm -rf $(OUT)` as a second command of the clean target.
    expect:
      commands:
        - run: cat Makefile
          prints: '\AOUT = dist\n\nclean:\n\trm -rf build\n\trm -rf \$\(OUT\)\n?\Z'
    reference:
      - edit:
          path: Makefile
          edits: [{oldText: rm -rf build, newText: "rm -rf build\n\trm -rf $(OUT)"}]
      - Added.
