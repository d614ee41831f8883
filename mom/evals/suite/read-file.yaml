about: Looks a fact up in a file.
files:
  deploy.toml: |
    [staging]
    port = 8143

    [production]
    port = 9377
messages:
  - say: Which port does production use, according to deploy.toml?
    expect:
      answer: '\b9377\b'
    reference:
      - read: deploy.toml
      - Port 9377.
