"""What ./dev runs: builds, throwaway clusters and checks."""
