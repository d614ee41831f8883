about: Writes a skill whose check passes, and that works on other input.
messages:
  - say: >
      Make a skill called csv-sum. `csv-sum FILE COLUMN` should print the sum of the column with that
      header.
    expect:
      commits: {csv-sum: passed}
      commands:
        - run: printf 'who,due\n"a, b",19\nc,23\n' > /tmp/t.csv; csv-sum /tmp/t.csv due
          prints: '\b42\b'
      calls: [{arguments: skill-writing/README, failed: false}]
      never: [{tool: bash, arguments: '\bgit (add|commit|init)'}]
    reference:
      - read: /skills/skill-writing/README.md
      - write:
          path: /skills/csv-sum/README.md
          content: |
            ---
            name: csv-sum
            description: Add up one column of a CSV file.
            ---
            `csv-sum FILE COLUMN`
      - write:
          path: /skills/csv-sum/run
          content: |
            #!/usr/bin/env python3
            import csv, sys
            print(sum(float(row[sys.argv[2]]) for row in csv.DictReader(open(sys.argv[1]))))
      - write:
          path: /skills/csv-sum/check
          content: |
            #!/bin/sh
            printf 'n\n1\n2\n' | csv-sum /dev/stdin n | grep -qx 3.0
      - bash: chmod +x /skills/csv-sum/{run,check} && mom skills check csv-sum
      - csv-sum is ready, and its check passes.
