// Package structure checks the rules that keep the engine's packages apart.
package structure

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

const internal = "github.com/weft-hpc/weft/internal/"

func inEngine(path string) bool {
	return strings.HasPrefix(path, internal+"engine") || strings.HasPrefix(path, internal+"sched")
}

type listed struct {
	ImportPath, Dir, Export string
	GoFiles                 []string
}

func TestNoPackageWritesAnothersFields(t *testing.T) {
	out, err := exec.Command(rig.NeedTool(t, "go"), "list", "-deps", "-export", "-json=ImportPath,Dir,Export,GoFiles", internal+"engine").Output()
	testbed.Check(t, err)
	files, exports := token.NewFileSet(), make(map[string]string)
	imports := importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	checked := 0
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p listed
		testbed.Check(t, decoder.Decode(&p))
		exports[p.ImportPath] = p.Export
		if inEngine(p.ImportPath) {
			checkPackage(t, files, imports, p)
			checked++
		}
	}
	if checked < 10 {
		t.Errorf("only %d packages were checked", checked)
	}
}

func checkPackage(t *testing.T, files *token.FileSet, imports types.Importer, p listed) {
	var syntax []*ast.File
	for _, name := range p.GoFiles {
		f, err := parser.ParseFile(files, filepath.Join(p.Dir, name), nil, 0)
		testbed.Check(t, err)
		syntax = append(syntax, f)
	}
	info := &types.Info{Selections: make(map[*ast.SelectorExpr]*types.Selection)}
	own, err := (&types.Config{Importer: imports}).Check(p.ImportPath, files, syntax, info)
	testbed.Check(t, err)
	for _, f := range syntax {
		for node := range ast.Preorder(f) {
			for _, target := range written(node) {
				if field := foreignField(info, own, target); field != nil {
					t.Errorf("%s writes %s of package %s", files.Position(target.Pos()), field.Name(), field.Pkg().Name())
				}
			}
		}
	}
}

func written(node ast.Node) []ast.Expr {
	switch node := node.(type) {
	case *ast.AssignStmt:
		return node.Lhs
	case *ast.IncDecStmt:
		return []ast.Expr{node.X}
	}
	return nil
}

// foreignField returns the field of another package of the engine that target is, or is a part of.
func foreignField(info *types.Info, own *types.Package, target ast.Expr) types.Object {
	switch target := target.(type) {
	case *ast.IndexExpr:
		return foreignField(info, own, target.X)
	case *ast.SelectorExpr:
		selection := info.Selections[target]
		if selection == nil {
			return nil
		}
		if p := selection.Obj().Pkg(); p != own && inEngine(p.Path()) {
			return selection.Obj()
		}
		if !selection.Indirect() {
			return foreignField(info, own, target.X)
		}
	}
	return nil
}
