"""The flight recorder: each set's recent inputs and commands, for `dump`, `record --inputs` and a guard's trip."""
