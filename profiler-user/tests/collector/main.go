// The OpenTelemetry Collector's receiver, on loopback. It prints its port, and then a line of JSON for each profile.
// The receiver checks only the encoding, so this follows every index, and panics at one that leads nowhere.
//
// Usage: collector CERTIFICATE KEY AUTHORITY. A client needs a certificate from that authority.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"slices"

	"go.opentelemetry.io/collector/client"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer/xconsumer"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/xreceiver"
)

type object = map[string]any

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func names(tables pprofile.ProfilesDictionary, sample pprofile.Sample) (frames []string) {
	for _, index := range tables.StackTable().At(int(sample.StackIndex())).LocationIndices().All() {
		location := tables.LocationTable().At(int(index))
		tables.StringTable().At(int(tables.MappingTable().At(int(location.MappingIndex())).FilenameStrindex()))
		for _, line := range location.Lines().All() {
			function := tables.FunctionTable().At(int(line.FunctionIndex()))
			frames = append(frames, tables.StringTable().At(int(function.NameStrindex())))
		}
	}
	slices.Reverse(frames)
	return frames
}

func show(request context.Context, all pprofile.Profiles) error {
	tables := all.Dictionary()
	text := func(index int32) string { return tables.StringTable().At(int(index)) }
	kind := func(it pprofile.ValueType) string { return text(it.TypeStrindex()) + ":" + text(it.UnitStrindex()) }
	startsEmpty := text(0) == "" && tables.StackTable().At(0).LocationIndices().Len() == 0 &&
		tables.LocationTable().At(0).Lines().Len() == 0 && tables.FunctionTable().At(0).NameStrindex() == 0 &&
		tables.MappingTable().At(0).FilenameStrindex() == 0 && tables.LinkTable().At(0).TraceID().IsEmpty() &&
		tables.AttributeTable().At(0).KeyStrindex() == 0
	for _, resource := range all.ResourceProfiles().All() {
		for _, scope := range resource.ScopeProfiles().All() {
			for _, profile := range scope.Profiles().All() {
				stacks := [][]any{}
				for _, sample := range profile.Samples().All() {
					stacks = append(stacks, []any{names(tables, sample), sample.Values().At(0)})
				}
				fmt.Println(string(must(json.Marshal(object{
					"labels":        resource.Resource().Attributes().AsRaw(),
					"type":          kind(profile.SampleType()) + ":" + kind(profile.PeriodType()),
					"period":        profile.Period(),
					"start_ns":      uint64(profile.Time()),
					"duration_ns":   profile.DurationNano(),
					"id":            profile.ProfileID().String(),
					"stacks":        stacks,
					"starts_empty":  startsEmpty,
					"authorization": client.FromContext(request).Metadata.Get("Authorization"),
				}))))
			}
		}
	}
	return nil
}

func main() {
	free := must(net.Listen("tcp", "127.0.0.1:0"))
	must(0, free.Close())
	factory, background := otlpreceiver.NewFactory().(xreceiver.Factory), context.Background()
	tls := object{"cert_file": os.Args[1], "key_file": os.Args[2], "client_ca_file": os.Args[3]}
	http := object{"endpoint": free.Addr().String(), "include_metadata": true, "tls": tls}
	config := factory.CreateDefaultConfig()
	must(0, confmap.NewFromStringMap(object{"protocols": object{"http": http}}).Unmarshal(config))

	settings := receiver.Settings{ID: component.NewID(factory.Type()), TelemetrySettings: componenttest.NewNopTelemetrySettings()}
	server := must(factory.CreateProfiles(background, settings, config, must(xconsumer.NewProfiles(show))))
	must(0, server.Start(background, componenttest.NewNopHost()))
	fmt.Println(free.Addr().(*net.TCPAddr).Port)
	select {}
}
