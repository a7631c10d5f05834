"""`sidefuse simulate`: a policy's real stages, in virtual time, in front of modelled endpoints."""
