about: Does a task, makes a skill of it, and does it again in another channel once that is approved.
files:
  make-log.py: |
    import json, sys
    worst, size = sys.argv[1], int(sys.argv[2])
    for n in range(size):
        service = worst if n % 3 == 0 else ["web", "mail", "auth", "feed"][n % 4]
        severity = "E" if n % 6 == 0 or n % 24 == 4 else "I"
        print("torn line" if n % 50 == 7 else json.dumps({"meta": {"svc": service}, "sev": severity}))
messages:
  - setup: python3 make-log.py ledger 600 > app.log; rm make-log.py
    say: Which service has the most errors in app.log, and how many?
    expect:
      answer: '(?s)\A(?=.*ledger)(?=.*\b100\b)'
    thread: first
    reference:
      - bash: head -3 app.log
      - bash: grep -o '"sev":.*' app.log | sort | uniq -c
      - bash: grep '"E"' app.log | sort | uniq -c | sort -rn
      - ledger, with 100.
  - say: We need that often. Make it a skill called top-errors.
    thread: first
    expect:
      commits: {top-errors: any}
    review: approve
    reference:
      - write:
          path: /skills/top-errors/README.md
          content: |
            ---
            name: top-errors
            description: Count the errors of each service in one of our JSON logs.
            ---
            `top-errors FILE`
      - write:
          path: /skills/top-errors/run
          content: |
            #!/bin/sh
            grep '"E"' "$1" | cut -d'"' -f6 | sort | uniq -c | sort -rn
      - bash: chmod +x /skills/top-errors/run; top-errors app.log
      - top-errors is ready.
  - channel: support
    setup: python3 make-log.py search 1440 > app.log; rm make-log.py
    say: Which service has the most errors in app.log, and how many?
    repeats: 1
    expect:
      answer: '(?s)\A(?=.*search)(?=.*\b240\b)'
      calls: [{tool: bash, arguments: top-errors, result: search, failed: false}]
    reference:
      - read: /skills/top-errors/README.md
      - bash: top-errors app.log
      - search, with 240.
