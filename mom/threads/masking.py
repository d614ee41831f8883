"""Hide tokens that people paste into chat, before anything is saved."""

import re

MASK = "[secret hidden]"
_TOKENS = re.compile(
    r"""(?<![A-Za-z0-9])(?:
        x(?:ox[abeprs]|app)-[\w-]{16,}              # Slack
      | sk-(?:ant|proj|or|svcacct)-(?=[\w-]{0,99}\d)[\w-]{20,} | sk-[A-Za-z0-9]{32,}  # models
      | gh[opsur]_[A-Za-z0-9]{30,} | github_pat_\w{40,} | glpat-[\w-]{20,}
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b | AIza[\w-]{35}  # AWS, Google
      | [rs]k_live_[A-Za-z0-9]{20,}                 # Stripe
      | npm_[A-Za-z0-9]{36} | hf_[A-Za-z0-9]{34} | pypi-AgE[\w-]{50,}
    )
    | -----BEGIN[A-Z ]{0,20}\ PRIVATE\ KEY-----[\s\S]*?(?:-----END[A-Z ]{0,40}-----|\Z)""",
    re.X,
)


def mask_tokens(text: str) -> str:
    return _TOKENS.sub(MASK, text)
