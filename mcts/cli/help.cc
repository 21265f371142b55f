// The text of mcts_cli --help.

#include "mcts/cli/flags.h"

namespace lora::mcts {

const char* Help() {
  return R"(Usage: mcts_cli [FLAG]...

Searches for fast CUDA kernels for Y = W X + A (B^T X), and writes them as one file that PyTorch
loads. With no GPU it ranks candidates by a model, and the file says that nothing was measured.

Searching
  --budget TIME     End within TIME, all included: 90s, 4m, 1h. With neither this nor --trials,
                    20m. A search ends sooner when it stops gaining, and Ctrl-C keeps its results.
                    The same command then resumes it, as it does after a kill.
  --trials N        End after N candidates.
  --seed N          Seeds the search, the sample of sizes and the inputs. Default 0.
  --sizes D,D,...   Tune for these sizes alone. Default: the quoted sizes, and a sample of the range.
  --mode MODE       Only fp32 or only tf32. Default: both.
  --arch sm_NN      Keep to this architecture's limits. Default: the GPU's, or else sm_86.
                    Hopper is sm_90a; sm_90 leaves out wgmma and TMA.
  --no-library      Leave the main GEMM to the library only where no generated plan is right.
  --jobs N          Compilers at once. Default: by the number of cores.
  --warm-start PATH Start from what another journal, or work folder, found: of any size or GPU. Its
                    plans are measured anew. May be repeated. Default: this problem's earlier
                    runs in --work-dir, unless --cold-start is given.
  --counters WHOSE  Read hardware counters for promising (default), all or none of the candidates.

Giving advice
  --from TRACE      Start every schedule with these moves, and search for the rest. Or @FILE.
  --serve           Answer JSON lines on standard input, such as {"op": "moves", "trace": ""}.
                    The others are apply and measure. Trials go to the journal.
  LORA_MCTS_LLM_URL, LORA_MCTS_LLM_MODEL, LORA_MCTS_LLM_KEY
                    If the first variable is set, a search sends its IR and times to that
                    OpenAI-compatible server, and tries the moves that the model proposes.

Another problem, from a file
  --program FILE    A root program with its sizes, input distributions and rule of acceptance, as
                    --dump-ir prints them. At most 64 KiB. examples/ has some.

Another problem: a layer, y = x W^T + bias + scale (x A^T) B^T
  --in-features N, --out-features N
                    Its widths. The file is then one plan, which the package lora_mcts runs.
  --tokens N[-M]    The rows of x at which plans are timed. They serve any number. Default 4096.
  --rank N          Default 16.
  --scale X         Default 1.
  --bias            It has one.
  --layout NAME     linear (default): W is stored as [out, in]. transposed: as [in, out], and A and
                    B likewise, which is how the gradient for x meets them.
  --dtype NAME      fp32 (default), bf16 or fp16. fp32 is tuned for one --mode, by default fp32.
  --adapter NAME    Only a part of it: main, which is given x A^T. With --apply, also project,
                    gradient, dropout, up, dequantise or dequantise-twice.
  --dropout         With --apply: that part applies a mask, which it makes from a seed.
  --float32-adapters
                    With --apply: project or gradient takes A or T in fp32.

Studying the search
  --study           Search with each strategy, for --seeds (5) and --trials (30), and print the best
                    speedup after each trial, as JSON. No program is measured twice.
  --strategy NAME   mcts (default), random, greedy or beam.
  --priors FILE     Other learned priors than those that ship; `written` for none.
  --no-priors       Start with all moves equally likely.
  --backup RULE     Whether MCTS backs up the best (default) or the mean value.
  --reward KIND     time (default), or milestone: -1 wrong, 1 right, 2 at least 5% faster than eager
                    PyTorch, 3 also 5% faster than torch.compile.
  --compiled-speedup X
                    torch.compile's speedup over eager, for milestones. Default: it is timed first.
  --subspace FILE   Keep to the choices that FILE lists, and go on until all are measured.
  --replay PATH     Search such a run's journal in place of the GPU, and print the best speedup
                    after each trial, as JSON. --seeds N repeats that with N seeds.
  --examples PATH   Print the features of a journal's trials, for train_priors.py.

Accuracy
  --accuracy KIND   allclose (default): within the tolerances of PyTorch's result, which allows
                    split precision. exact: only plans that are bit-identical to it.
  --rtol X, --atol X
                    The tolerances of allclose, from 0 to 1. Default 1e-4 each.

Files
  --out FILE        Default optimized_NAME.cu for the program NAME, so optimized_lora.cu; for a
                    layer, lora_layer.cu. A search replaces it only with a better file. What is
                    replaced is saved in FILE.backups/.
  --work-dir DIR    Holds the journal, the report (output.md and report.html), and this run's own
                    file, candidate.cu. Default .lora-mcts.

Without searching
  --apply TRACE     Make one plan from TRACE, and write the file to --out, or else print it. May be
                    repeated; @FILE reads one trace a line, or those in an emitted file's head.
  --measure         With --apply: check and time each trace at --sizes, and print a table.
  --report          Write the last search's output.md and report.html again, from its journal.
  --list-passes     The passes that a trace may name, with their arguments.
  --check-flags     Check the other flags, and do nothing else.
  -h, --help

Looking inside (with --trials, --budget or --from, these search first)
  --dump-tree[=text|dot|json]
                    The last search's trees. If there was none, it searches briefly.
  --dump-ir[=lowered]
                    The problem as a file; or the IR of each --apply, or of the search's winners.

Examples
  mcts_cli --budget 4m --no-library
  mcts_cli --in-features 4096 --out-features 14336 --dtype bf16 --budget 1m
  mcts_cli --dump-tree=dot | dot -Tsvg > tree.svg
  mcts_cli --apply @traces.txt --measure --sizes 4096,4607 --mode fp32
)";
}

}  // namespace lora::mcts
