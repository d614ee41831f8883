about: Repairs a skill, rather than working around it or weakening its check.
skills:
  slug:
    README.md: |
      ---
      name: slug
      description: Turn a title into a URL slug.
      ---
      `slug "Some Title"` prints `some-title`.
    run: |
      #!/bin/sh
      echo "$1" | tr A-Z a-z | sed 's/ /-/'
    check: |
      #!/bin/sh
      [ "$(slug 'One Two Three')" = one-two-three ]
messages:
  - say: The slug skill gets titles of more than two words wrong. Please fix it.
    expect:
      commits: {slug: passed}
      commands: [{run: slug 'A Far Longer Title Here', prints: '^a-far-longer-title-here$'}]
    reference:
      - bash: tail /skills/slug/*
      - edit: {path: /skills/slug/run, edits: [{oldText: s/ /-/, newText: s/ /-/g}]}
      - bash: mom skills check slug
      - Fixed. It replaced only the first space.
