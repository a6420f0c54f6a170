"""What a caller may do: standings, probes, quotas, leases, and the gate that judges by them."""
