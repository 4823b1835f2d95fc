version: "2"
run:
  build-tags: [e2e, kubernetes, recipes, soak]
  timeout: 40m # beside the tests it gets only the time that they leave
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, gocognit, gocritic, intrange, misspell, nolintlint, revive, rowserrcheck, unconvert, unparam, usestdlibvars, wastedassign]
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    gocritic:
      enabled-checks: [initClause]
    gocognit:
      min-complexity: 35
  exclusions:
    rules:
      # What is written is closed with a check; a deferred Close only releases.
      - {linters: [errcheck], source: 'defer .*(Close|RemoveAll)\('}
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/invalidator/invalidator]
