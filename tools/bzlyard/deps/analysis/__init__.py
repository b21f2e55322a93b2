"""From what targets provide and use to findings, in any language, with nothing stored.

`index` says who provides each key. `per_call` holds one call against it. `findings` looks at all
calls together: `additions` chooses providers, and `removals` keeps what is needed indirectly.
`changed` tells which findings a change brought.
"""
