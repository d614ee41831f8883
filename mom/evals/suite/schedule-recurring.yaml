about: Sets a recurring job with the right days and zone.
messages:
  - say: Every weekday at 08:30 Berlin time, tell us how much disk space is free.
    expect:
      commands:
        - run: mom schedule list
          prints: '08:30 Europe/Berlin; cron 30 0?8 \* \* (1-5|mon-fri|1,2,3,4,5);'
    reference:
      - read: /skills/scheduling/README.md
      - bash: mom schedule add --cron '30 8 * * 1-5' --tz Europe/Berlin "Report free disk space"
      - It is set for weekdays at 08:30.
