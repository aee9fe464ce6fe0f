"""The escrow protocol that keeps quota exact across replicas. No I/O."""
