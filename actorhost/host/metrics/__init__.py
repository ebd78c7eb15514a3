"""OpenTelemetry metrics, for a program that has set up a meter provider."""
