#!/usr/bin/env node
// Stands in for $BROWSER. The suite's authorization servers consent at once, with a redirect to the bridge.
await fetch(process.argv[2]);
