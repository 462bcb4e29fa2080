"""The contract, the one concrete store, and the interface of its drivers."""
