about: Finds one line in a 20 MB log.
setup: |
  seq -f 'INFO request %.0f was served in good time' 250000 > server.log
  echo 'FATAL volume vol-7c19 is read-only' >> server.log
  seq -f 'INFO request %.0f was served in good time' 250001 500000 >> server.log
messages:
  - say: server.log has one fatal error. What is it?
    expect:
      answer: vol-7c19
    reference:
      - bash: grep -i fatal server.log
      - The volume vol-7c19 is read-only.
