//go:build rdma && linux && cgo

package mlx5

import (
	"bytes"
	_ "embed"
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"math/rand/v2"
	"testing"

	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/mlx5/dvheader"
)

//go:embed layout.go
var layoutSource string

// inHeader gives, for each constant of layout.go, all that it must equal.
var inHeader = map[string][]string{
	"blockSize":   {"MLX5_SEND_WQE_BB"},
	"segmentSize": {"mlx5_wqe_ctrl_seg", "mlx5_wqe_raddr_seg", "mlx5_wqe_atomic_seg", "mlx5_wqe_data_seg"},

	"controlIndexOp":   {"mlx5_wqe_ctrl_seg.opmod_idx_opcode"},
	"controlQueueSize": {"mlx5_wqe_ctrl_seg.qpn_ds"},
	"controlFlags":     {"mlx5_wqe_ctrl_seg.fm_ce_se"},
	"remoteAddr":       {"mlx5_wqe_raddr_seg.raddr"},
	"remoteKey":        {"mlx5_wqe_raddr_seg.rkey"},
	"atomicOperand":    {"mlx5_wqe_atomic_seg.swap_add"},
	"atomicCompare":    {"mlx5_wqe_atomic_seg.compare"},
	"dataLength":       {"mlx5_wqe_data_seg.byte_count"},
	"dataKey":          {"mlx5_wqe_data_seg.lkey"},
	"dataAddr":         {"mlx5_wqe_data_seg.addr"},
	"inlineHeaderSize": {"mlx5_wqe_inl_data_seg"},
	"inlineFlag":       {"MLX5_INLINE_SEG"},

	"opcodeWrite":       {"MLX5_OPCODE_RDMA_WRITE"},
	"opcodeSend":        {"MLX5_OPCODE_SEND"},
	"opcodeRead":        {"MLX5_OPCODE_RDMA_READ"},
	"opcodeCompareSwap": {"MLX5_OPCODE_ATOMIC_CS"},
	"opcodeFetchAdd":    {"MLX5_OPCODE_ATOMIC_FA"},
	"flagSignal":        {"MLX5_WQE_CTRL_CQ_UPDATE"},
	"flagFence":         {"MLX5_WQE_CTRL_FENCE"},
	"recordSend":        {"MLX5_SND_DBR"},

	"linkSize":   {"mlx5_wqe_srq_next_seg"},
	"linkNext":   {"mlx5_wqe_srq_next_seg.next_wqe_index"},
	"invalidKey": {"MLX5_INVALID_LKEY"},

	"completionSize":      {"mlx5_cqe64", "mlx5_err_cqe"},
	"completionLength":    {"mlx5_cqe64.byte_cnt"},
	"completionSyndrome":  {"mlx5_err_cqe.syndrome"},
	"completionQueue":     {"mlx5_cqe64.sop_drop_qpn", "mlx5_err_cqe.s_wqe_opcode_qpn"},
	"completionCounter":   {"mlx5_cqe64.wqe_counter", "mlx5_err_cqe.wqe_counter"},
	"completionKindOwner": {"mlx5_cqe64.op_own", "mlx5_err_cqe.op_own"},
	"ownerBit":            {"MLX5_CQE_OWNER_MASK"},
	"scatter32":           {"MLX5_INLINE_SCATTER_32"},
	"scatter64":           {"MLX5_INLINE_SCATTER_64"},
	"kindShift":           {"mlx5dv_get_cqe_opcode"},

	"kindRequest":      {"MLX5_CQE_REQ"},
	"kindReceive":      {"MLX5_CQE_RESP_SEND"},
	"kindRequestError": {"MLX5_CQE_REQ_ERR"},
	"kindReceiveError": {"MLX5_CQE_RESP_ERR"},
	"kindInvalid":      {"MLX5_CQE_INVALID"},

	"syndromeFlushed":         {"MLX5_CQE_SYNDROME_WR_FLUSH_ERR"},
	"syndromeBadResponse":     {"MLX5_CQE_SYNDROME_BAD_RESP_ERR"},
	"syndromeRemoteInvalid":   {"MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR"},
	"syndromeRemoteAccess":    {"MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR"},
	"syndromeRemoteOperation": {"MLX5_CQE_SYNDROME_REMOTE_OP_ERR"},
	"syndromeRetries":         {"MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR"},
	"syndromeNotReady":        {"MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR"},
	"syndromeRemoteAborted":   {"MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR"},

	"armDoorbell": {"MLX5_CQ_DOORBELL"},
	"armAny":      {"MLX5_CQ_DB_REQ_NOT"},
}

// The constants come from the source, so that a new one cannot go unchecked.
func TestLayoutMatchesHeader(t *testing.T) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "layout.go", layoutSource, 0)
	if err != nil {
		t.Fatal(err)
	}
	layout, err := new(types.Config).Check("mlx5", files, []*ast.File{file}, nil)
	if err != nil {
		t.Fatal(err)
	}
	names := layout.Scope().Names()
	if len(names) != len(inHeader) {
		t.Errorf("layout.go has %d constants, and this test knows %d", len(names), len(inHeader))
	}
	facts := dvheader.Facts()
	for _, name := range names {
		if len(inHeader[name]) == 0 {
			t.Errorf("%s is not checked", name)
		}
		got, _ := constant.Uint64Val(layout.Scope().Lookup(name).(*types.Const).Val())
		for _, fact := range inHeader[name] {
			if want, ok := facts[fact]; !ok || got != want {
				t.Errorf("%s is %#x, but %s is %#x (known: %v)", name, got, fact, want, ok)
			}
		}
	}
}

func TestSegmentsMatchHeader(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	buf := make([]byte, 1<<20)
	for range 1000 {
		s := sendRing{ring: bytes.Repeat([]byte{0xa5}, 4*blockSize), number: rng.Uint32N(1 << 24)}
		r := rc.Request{Op: rc.Send, Seq: uint16(rng.Uint32()), LocalKey: rng.Uint32(), Local: buf[rng.IntN(len(buf)):]}
		var flags uint8
		if rng.IntN(2) == 0 {
			r.Flags, flags = r.Flags|rc.Signaled, flags|flagSignal
		}
		if rng.IntN(2) == 0 {
			r.Flags, flags = r.Flags|rc.Fenced, flags|flagFence
		}
		s.Post(&r)
		want := dvheader.Send(r.Seq, s.number, flags, uint32(len(r.Local)), r.LocalKey, uintptr(rc.Address(r.Local)))
		if got := s.ring[r.Seq%4*blockSize:][:len(want)]; !bytes.Equal(got, want[:]) {
			t.Fatalf("built %x, but the header builds %x", got, want)
		}
	}
}
