"""The twin of PettingZoo's Knights Archers Zombies."""
