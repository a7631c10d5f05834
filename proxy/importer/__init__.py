"""`sidefuse import`: turns the settings of Resilience4j and Hystrix into a policy."""
