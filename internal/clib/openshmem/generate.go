//go:build linux

package openshmem

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// generated is what the table of routines expands to. routines.txt explains its syntax.
type generated struct {
	declarations strings.Builder // for shmem.h
	generics     strings.Builder // the C11 macros, for shmem.h
	profiling    strings.Builder // for pshmem.h
	definitions  strings.Builder // the library's entry points

	types map[string]cType
	sets  map[string][]string
}

type cType struct {
	spelling string
	sameAs   string // the name of a type that C cannot tell from it
}

// A group is the heading that applies to the routines below it.
type group struct {
	members      []string
	operations   []string
	ctx, generic bool
}

type routine struct{ result, name, parameters, body string }

var routinePattern = regexp.MustCompile(`^(.*?)(\w+)\((.*?)\) (\{.*\})$`)

func generate(table string) (*generated, error) {
	g := &generated{types: map[string]cType{}, sets: map[string][]string{"once": {""}}}
	var current group
	for line := range strings.Lines(table) {
		line = strings.TrimSpace(line)
		keyword, rest, _ := strings.Cut(line, " ")
		name, value, _ := strings.Cut(rest, ": ")
		switch {
		case keyword == "##":
			fmt.Fprintf(&g.declarations, "\n/* %s */\n", rest)
		case keyword == "" || keyword == "#":
		case keyword == "type":
			spelling, sameAs, _ := strings.Cut(value, " = ")
			g.types[name] = cType{spelling, sameAs}
		case keyword == "set":
			g.sets[name] = g.members(strings.Fields(value))
		case line[0] == '[':
			current = g.parseGroup(strings.Fields(strings.Trim(line, "[]")))
		default:
			if !routinePattern.MatchString(line) || len(current.members) == 0 {
				return nil, fmt.Errorf("routines.txt: not a routine of a known set: %s", line)
			}
			for _, operation := range current.operations {
				g.expand(current, strings.ReplaceAll(line, "OP", operation))
			}
		}
	}
	return g, nil
}

// members replaces the names of sets by what they hold.
func (g *generated) members(names []string) (all []string) {
	for _, name := range names {
		if set, ok := g.sets[name]; ok {
			all = append(all, set...)
		} else {
			all = append(all, name)
		}
	}
	return all
}

func (g *generated) parseGroup(words []string) group {
	operations := ""
	if i := slices.Index(words, "each"); i >= 0 {
		operations = words[i+1]
	}
	return group{g.sets[words[0]], strings.Split(operations, ","), slices.Contains(words, "ctx"), slices.Contains(words, "generic")}
}

func parseRoutine(line string) routine {
	parts := routinePattern.FindStringSubmatch(line)
	return routine{parts[1], parts[2], parts[3], parts[4]}
}

// withContext returns the shmem_ctx_ form.
func (r routine) withContext() routine {
	r.name = strings.Replace(r.name, "shmem_", "shmem_ctx_", 1)
	r.parameters = strings.TrimSuffix("shmem_ctx_t ctx, "+r.parameters, ", void")
	r.body = strings.ReplaceAll(r.body, "CTX", "context_of(ctx)")
	return r
}

func (g *generated) expand(in group, line string) {
	for _, member := range in.members {
		r := parseRoutine(strings.NewReplacer("TYPENAME", member, "TYPE", g.types[member].spelling, "SIZE", member).Replace(line))
		g.define(r)
		if in.ctx {
			g.define(r.withContext())
		}
	}
	if in.generic {
		g.defineGeneric(in, parseRoutine(line))
	}
}

// define gives the routine its profiling name, and makes its own a weak alias that a profiler can replace.
func (g *generated) define(r routine) {
	if strings.HasPrefix(r.result, "static") {
		fmt.Fprintf(&g.definitions, "%s%s(%s) %s\n", r.result, r.name, r.parameters, r.body)
		return
	}
	body := strings.NewReplacer("CTX", "default_context", "CALL", `"`+r.name+`"`).Replace(r.body)
	fmt.Fprintf(&g.declarations, "WEFT_SHMEM_API %s%s(%s);\n", r.result, r.name, r.parameters)
	fmt.Fprintf(&g.profiling, "WEFT_SHMEM_API %sp%s(%s);\n", r.result, r.name, r.parameters)
	fmt.Fprintf(&g.definitions, "%sp%s(%s) %s\n#pragma weak %[2]s = p%[2]s\n", r.result, r.name, r.parameters, body)
}

// defineGeneric writes the macro that selects a routine by its first pointer argument.
func (g *generated) defineGeneric(in group, r routine) {
	cases := func(name string) (text string) {
		for _, member := range in.members {
			if t := g.types[member]; !slices.Contains(in.members, t.sameAs) {
				text += fmt.Sprintf("\tWEFT_SHMEM_CASE(%s, %s), \\\n", t.spelling, strings.Replace(name, "TYPENAME", member, 1))
			}
		}
		return text + "\tdefault: weft_shmem_unsupported_type)"
	}
	const first, second = "_Generic(WEFT_SHMEM_FIRST(__VA_ARGS__, 0), \\\n", "_Generic(WEFT_SHMEM_SECOND(__VA_ARGS__, 0), \\\n"
	selection := first
	switch {
	case in.ctx:
		selection += "\tshmem_ctx_t: " + second + cases(r.withContext().name) + ", \\\n"
	case strings.HasPrefix(r.parameters, "shmem_team_t"):
		selection = second
	}
	fmt.Fprintf(&g.generics, "\n#define %s(...) %s%s(__VA_ARGS__)\n", strings.Replace(r.name, "TYPENAME_", "", 1), selection, cases(r.name))
}
