"""What chooses actions: policies, their networks and their action distributions."""
