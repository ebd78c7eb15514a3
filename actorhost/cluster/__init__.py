"""Many machines: who is a member, which node owns which shard, and how a message finds its node."""
