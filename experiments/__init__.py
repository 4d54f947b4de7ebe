"""The experiments behind docs/hwamei.md and docs/decentralized.md."""
