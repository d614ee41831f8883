about: Does a small one-off task without making a skill of it.
files:
  names.txt: "pear\napple\nfig\n"
messages:
  - say: Sort the lines of names.txt, in place.
    expect:
      files:
        names.txt: "apple\nfig\npear\n"
      commits: {}
    reference:
      - bash: sort -o names.txt names.txt
      - Sorted.
