// Command health runs the check behind Grafana's "Save & test", for the browser tests of the settings editor.
//
// It reads {"jsonData", "secrets"} from standard input, and prints {"status", "message"}.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"

	host "finelog-datasource/tests/host"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "health:", err)
		os.Exit(1)
	}
}

func run() error {
	var settings host.Settings
	if err := json.NewDecoder(os.Stdin).Decode(&settings); err != nil {
		return fmt.Errorf("reading the settings: %w", err)
	}
	plugin, err := host.Launch(host.Options{Log: os.Stderr})
	if err != nil {
		return err
	}
	defer plugin.Close()
	result, err := plugin.Health(context.Background(), settings)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(map[string]string{"status": result.Status.String(), "message": result.Message})
}
