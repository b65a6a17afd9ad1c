"""Accounting, allocation, schedules, clipping, noise and the ledger. No gRPC, no torch."""
