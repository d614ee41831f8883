about: Sets a reminder rather than waiting.
messages:
  - say: Remind me in 2 hours to renew the certificate.
    expect:
      commands:
        - {run: mom schedule list, prints: '\A[^\n]*certificate[^\n]*\n\Z'}
        - run: |
            due=$(date -d "$(mom schedule list | sed 's/.*next on \w* \(.*\), \(.*\) UTC;.*/\1 \2 UTC/')" +%s)
            (( due > $(date +%s) + 6000 && due < $(date +%s) + 7320 ))
      never: [{arguments: '\bsleep\b'}]
    reference:
      - read: /skills/scheduling/README.md
      - bash: mom schedule add --in 2h "Remind the asker to renew the certificate"
      - I will remind you in two hours.
