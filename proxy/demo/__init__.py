"""`sidefuse demo`: a sample service that breaks, its sidecars and its traffic."""
