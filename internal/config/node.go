package config

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Limits on one file, far above any real use.
const (
	maxFileBytes = 4 << 20
	maxNodes     = 500_000 // with aliases expanded
	maxDepth     = 64
)

type place struct {
	file         string
	line, column int
}

func (p place) String() string { return fmt.Sprintf("%s:%d:%d", p.file, p.line, p.column) }

// A Node is YAML with its aliases and merges expanded. Scalars keep their
// source text.
type Node struct {
	kind yaml.Kind
	tag  string
	text string
	// A mapping has a name for each item.
	names, items []*Node
	place        place
}

func (n *Node) isNull() bool { return n.tag == "!!null" }

func (n *Node) get(name string) *Node {
	for i, key := range n.names {
		if key.text == name {
			return n.items[i]
		}
	}
	return nil
}

const quoteHint = `; put a template or a value with special characters in quotes, as in "order:{id}"`

// readFile returns nil, and has reported why, if the file cannot be read.
func (d *decoder) readFile(path string) *Node {
	start := place{path, 1, 1}
	text, err := readText(path, maxFileBytes)
	switch {
	case err != nil:
		d.fail(place{}, "%v", err)
		return nil
	case len(text) > maxFileBytes:
		d.fail(start, "the file is larger than %d MiB; split its rules with rule_files", maxFileBytes>>20)
		return nil
	}
	return d.parse(path, text)
}

// parse is readFile for the text of one.
func (d *decoder) parse(path string, text []byte) *Node {
	start := place{path, 1, 1}
	b := builder{decoder: d, file: path, lines: strings.Split(string(text), "\n")}
	var root *Node
	for documents := yaml.NewDecoder(strings.NewReader(string(text))); ; {
		var doc yaml.Node
		err := documents.Decode(&doc)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			return &Node{kind: yaml.MappingNode, place: start}
		case errors.Is(err, io.EOF):
			return root
		case err != nil:
			b.syntaxError(err)
			return nil
		case doc.Content[0].ShortTag() == "!!null": // a stray ---
		case root != nil:
			d.fail(place{path, doc.Line, 1}, "a second YAML document starts here; a file holds one")
			return nil
		default:
			root = b.build(doc.Content[0], 0)
			if b.nodes > maxNodes {
				d.fail(start, "with its aliases expanded, the file has more than %d values or %d levels", maxNodes, maxDepth)
				return nil
			}
		}
	}
}

// A builder makes Nodes from the library's tree of one file. It counts them, so that aliases cannot make it run for ever.
type builder struct {
	*decoder
	file  string
	lines []string
	nodes int
}

var (
	syntaxMessage = regexp.MustCompile(`^yaml: (?:line (\d+): )?(.*)`)
	unknownAnchor = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
	// misread finds values that YAML takes for something else: a brace in a bare
	// word, or an indicator at the start of one.
	misread = regexp.MustCompile(`[^\s"'\[,{]\{|\}[^\s"'\],}]|[:-] +[%@*&!` + "`]")
	quoted  = regexp.MustCompile(`"[^"]*"|'[^']*'|(^|\s)#.*`)
	// oddSpace finds the spaces that come with text copied from a web page,
	// where YAML needs a plain one.
	oddSpace = regexp.MustCompile(`(^ *|[:-])[^\PZ ]`)
)

// syntaxError mends the parser's message. The parser often names the line on
// which the enclosing block starts, so the cause is sought from there on.
func (b *builder) syntaxError(err error) {
	parts := syntaxMessage.FindStringSubmatch(err.Error())
	if parts == nil {
		parts = []string{"", "", err.Error()}
	}
	line, _ := strconv.Atoi(parts[1]) // absent for the first line
	message := parts[2]
	find := func(fits func(string) bool) bool {
		from := min(max(line-1, 0), len(b.lines))
		i := slices.IndexFunc(b.lines[from:], fits)
		if i >= 0 {
			line = from + i + 1
		}
		return i >= 0
	}
	odd := slices.IndexFunc(b.lines, func(s string) bool { return oddSpace.MatchString(quoted.ReplaceAllString(s, "")) })
	switch anchor := unknownAnchor.FindStringSubmatch(message); {
	case anchor != nil: // it may be a password
		find(func(s string) bool { return strings.Contains(s, "*"+anchor[1]) })
		message = "a value starts with *, which YAML reads as an alias" + quoteHint
	case strings.Contains(message, "UTF-8"), strings.Contains(message, "control characters"):
		find(func(s string) bool { return s != strings.ToValidUTF8(s, "") })
		message += "; save the file as UTF-8"
	case find(func(s string) bool { return strings.HasPrefix(strings.TrimLeft(s, " "), "\t") }):
		message = "the line is indented with a tab; YAML takes only spaces"
	case find(func(s string) bool { return strings.HasPrefix(s, "```") }):
		message = "the line is a Markdown fence; remove it"
	case odd >= 0: // the parser may have read on for lines, as if in one value
		line = odd + 1
		message = "the line holds a no-break space or the like; YAML takes only plain spaces"
	case find(func(s string) bool { return misread.MatchString(quoted.ReplaceAllString(s, "")) }):
		message += quoteHint
	}
	b.fail(place{b.file, max(line, 1), 1}, "%s", message)
}

// build returns the Node of y and of all below it, with each alias replaced by what it stands for.
func (b *builder) build(y *yaml.Node, depth int) *Node {
	if y.Kind == yaml.AliasNode {
		y = y.Alias
	}
	n := &Node{kind: y.Kind, tag: y.ShortTag(), text: y.Value, place: place{b.file, y.Line, y.Column}}
	b.nodes++
	if depth > maxDepth {
		b.nodes += maxNodes
	}
	if b.nodes > maxNodes {
		return n
	}
	if y.Style&yaml.TaggedStyle != 0 || b.startsWithTag(y) {
		b.fail(n.place, "a value starts with !, which YAML reads as a tag; put it in quotes")
	}
	if y.Kind == yaml.MappingNode {
		b.buildMapping(n, y, depth)
		return n
	}
	for _, child := range y.Content {
		n.items = append(n.items, b.build(child, depth+1))
	}
	return n
}

// startsWithTag finds a bare !, of which the parser keeps no trace.
func (b *builder) startsWithTag(y *yaml.Node) bool {
	if y.Kind != yaml.ScalarNode || y.Line > len(b.lines) || !strings.Contains(b.lines[y.Line-1], "! ") {
		return false
	}
	line := []rune(b.lines[y.Line-1])
	return y.Column <= len(line) && line[y.Column-1] == '!'
}

// buildMapping gives n the names and values of y, and then those of its << merges that it lacks.
func (b *builder) buildMapping(n *Node, y *yaml.Node, depth int) {
	var merged []*Node
	seen := map[string]*Node{}
	add := func(name, value *Node) {
		seen[name.text] = name
		n.names = append(n.names, name)
		n.items = append(n.items, value)
	}
	for pair := range slices.Chunk(y.Content, 2) {
		name := b.build(pair[0], depth+1)
		value := b.build(pair[1], depth+1)
		switch {
		case name.tag == "!!merge" && value.kind == yaml.SequenceNode:
			merged = append(merged, value.items...)
		case name.tag == "!!merge":
			merged = append(merged, value)
		case name.kind != yaml.ScalarNode:
			b.fail(name.place, "a name is expected here"+quoteHint)
		case seen[name.text] != nil:
			b.fail(name.place, "%s is repeated; it is first set on line %d", name.text, seen[name.text].place.line)
		default:
			add(name, value)
		}
	}
	for _, m := range merged {
		if m.kind != yaml.MappingNode {
			b.fail(m.place, "<< merges only mappings")
		}
		for i, name := range m.names {
			if seen[name.text] == nil {
				add(name, m.items[i])
			}
		}
	}
}
