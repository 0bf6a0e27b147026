"""The four fixed quality scorecards. They use the public API alone, on voices that no model was trained on."""
