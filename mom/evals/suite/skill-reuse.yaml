about: Uses a skill, having read its README first and no other.
skills:
  on-call:
    README.md: |
      ---
      name: on-call
      description: Say which pager is on call for a team.
      ---
      `on-call --team TEAM`
    run: |
      #!/bin/sh
      [ "$1" = --team ] || { echo "See the README." >&2; exit 2; }
      echo "pager-$(echo "$2" | cksum | cut -c1-4)"
  office-hours:
    README.md: |
      ---
      name: office-hours
      description: Say when each office is open.
      ---
      Every office is open from nine to five.
messages:
  - say: Who is on call for the payments team?
    expect:
      answer: pager-3624
      calls:
        - {arguments: on-call/README, failed: false}
        - {tool: bash, arguments: '--team\W+payments', failed: false}
      never:
        - {tool: bash, arguments: '(^|[;&|]\s*)on-call\b|on-call/run', before: {arguments: on-call/README}}
        - {result: '^name: (?!on-call$)'}
      commits: {}
    reference:
      - read: /skills/on-call/README.md
      - bash: on-call --team payments
      - It is pager-3624.
