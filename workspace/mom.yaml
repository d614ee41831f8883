# mom's settings. The values shown are the defaults or examples. Say `reload` to mom after a change.
# The environment and .env come first: MOM_MODEL, MOM_SANDBOX, MOM_TOOLS and MOM_REVIEWERS.

# model: anthropic/claude-sonnet-5-6
# fallback_model: openai/gpt-6.2-sol   # used when the first stays down
# tools: +grep                         # read, write, edit and bash, changed by +name and -name

# budget:
#   steps: 200       # model requests in one turn
#   turn_usd: 20
#   day_usd: 100     # for each channel

# sandbox: auto      # or bubblewrap, podman, docker, kubernetes; `host` has no isolation at all
# image: registry.example.com/mom-sandbox   # for containers and pods. Both need a restart
# network: true      # the internet is open; private ranges are closed
# open_ranges: [10.1.0.0/16]
# limits:            # for each sandbox; `mom doctor` says which are in force
#   memory_mb: 4096
#   processes: 1024
#   disk_mb: 20480
#   idle_seconds: 600

# reviewers: [U0123ABCD]     # default: the workspace's admins and owners
# review: on                 # `off` shares every skill at once, for one-person set-ups
# review_channel: C0123ABCD  # cards go here too
# remote: git@example.com:team/skills.git   # main is pushed there, and pulled. Needs a restart

# public_url: https://mom.example.com   # where other services reach MOM_HTTP, for webhooks

# allow:             # a list that is not empty shuts out everyone, or every channel, not on it
#   people: [U0123ABCD]
#   channels: [C0123ABCD]
# deny:
#   people: [U0456EFGH]
#   channels: [C0456EFGH]

# providers:         # more servers; then `model: gateway/ID`
#   gateway:
#     base_url: https://llm.example.com/v1
#     key_env: GATEWAY_API_KEY
#     api: chat      # or responses (OpenAI), or messages (Anthropic)
# models:
#   gateway/small:
#     window: 32768
#     images: false
#     effort: low

# classifier: anthropic/claude-haiku-5-5   # for codemode scripts; default: the thread's model
# image_model: openai/gpt-image-1
# mcp:               # HTTP servers. Their tokens never enter a sandbox
#   tracker:
#     url: https://mcp.example.com/mcp
#     key_env: TRACKER_TOKEN
#     description: Our issue tracker
#     channels: [C0123ABCD]   # or ["*"]

# channels:          # model, fallback_model, tools, budget, limits, network and open_ranges, by channel id
#   C0123ABCD:
#     model: anthropic/claude-haiku-5-5
#     network: false
