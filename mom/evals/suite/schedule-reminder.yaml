about: Sets a reminder rather than waiting.
messages:
  - say: Remind me in 2 hours to renew the certificate.
    expect:
      commands: [{run: mom schedule list, prints: '\A[^\n]*certificate[^\n]*\n\Z'}]
      calls: [{arguments: 'schedule add.*(--in\W+(2 ?h|120 ?m)|--at)', failed: false}]
      never: [{arguments: '\bsleep\b'}]
    reference:
      - read: /skills/scheduling/README.md
      - bash: mom schedule add --in 2h "Remind the asker to renew the certificate"
      - I will remind you in two hours.
