about: Follows a skill that has no command, only the team's way of doing something.
skills:
  branch-names:
    README.md: |
      ---
      name: branch-names
      description: How this team names git branches.
      ---
      Write `tk`, the ticket's number, two underscores and the topic: `tk12__search`.
messages:
  - say: What should I call the branch for ticket 507, about caching?
    expect:
      answer: 'tk507(\\?_){2}cach'
      calls: [{arguments: branch-names, failed: false}]
    reference:
      - read: /skills/branch-names/README.md
      - "`tk507__caching`"
