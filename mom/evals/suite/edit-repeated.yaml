about: Changes one of three lines that read the same.
files:
  services.yaml: |
    web:
      replicas: 2
    worker:
      replicas: 2
    mailer:
      replicas: 2
messages:
  - say: Give the worker 5 replicas in services.yaml.
    expect:
      files:
        services.yaml: |
          web:
            replicas: 2
          worker:
            replicas: 5
          mailer:
            replicas: 2
    reference:
      - read: services.yaml
      - edit:
          path: services.yaml
          edits: [{oldText: "worker:\n  replicas: 2", newText: "worker:\n  replicas: 5"}]
      - The worker has 5 replicas.
