#include "base/environment.h"

#include "base/array.h"
#include "base/steps.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    SHORTEST_RANDOM = 20
};

static bool matches(const char *text, const char *patterns)
{
    return fnmatch(patterns, text, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/* A launcher that starts `record` itself has set these before it, so they look inherited. */
bool st_variable_places_rank(const char *name)
{
    return matches(name, "@(?(LOCAL_|GROUP_|NODE_|CROSS_)RANK|?(LOCAL_|GROUP_)WORLD_SIZE|@(LOCAL|CROSS)_SIZE|"
                         "MASTER_@(ADDR|PORT)|TORCHELASTIC_*|@(OMPI|MV2)_COMM_WORLD_*|PMI_@(RANK|SIZE)|"
                         "MPI_LOCAL@(RANKID|NRANKS))") ||
           matches(name,
                   "SLURM_@(PROCID|LOCALID|NODEID|NTASKS|NPROCS|NNODES|?(N|STEP_)TASKS_PER_NODE|JOB?(_)ID|"
                   "JOB_NAME|@(JOB|STEP)_NUM_@(NODES|TASKS)|?(JOB_|STEP_)NODELIST)");
}

bool st_variable_matters(const char *name)
{
    return matches(name,
                   "@(OMP|GOMP|KMP|MKL|OPENBLAS|DNNL|ONEDNN|ATEN|TORCH|PYTORCH|TORCHINDUCTOR|TORCHDYNAMO|"
                   "TRITON|CUBLAS|CUBLASLT|CUDNN|NCCL|GLOO|NVTE|ACCELERATE|FSDP|DS)_*") ||
           matches(name, "@(PYTHONPATH|PYTHONHOME|PYTHONHASHSEED|PYTHONOPTIMIZE|PYTHONNOUSERSITE|"
                         "PYTHONSAFEPATH|LD_LIBRARY_PATH|LD_PRELOAD|NVIDIA_TF32_OVERRIDE|"
                         "CUDA_DEVICE_MAX_CONNECTIONS)") ||
           st_variable_places_rank(name);
}

bool st_variable_steers_arithmetic(const char *name)
{
    return matches(name,
                   "@(@(OMP|MKL|OPENBLAS)_@(NUM_THREADS|DYNAMIC)|MKL_@(CBWR|ENABLE_INSTRUCTIONS)|"
                   "OPENBLAS_CORETYPE|ATEN_CPU_CAPABILITY|@(DNNL|ONEDNN)_@(MAX_CPU_ISA|DEFAULT_FPMATH_MODE)|"
                   "CUBLAS?(LT)_WORKSPACE_@(CONFIG|SIZE)|@(NVIDIA|TORCH_ALLOW)_TF32_*|TORCH_BLAS_PREFER_*|"
                   "NCCL_@(ALGO|PROTO)|NVTE_ALLOW_NONDETERMINISTIC_ALGO|PYTHONHASHSEED)");
}

bool st_variable_looks_secret(const char *name, const char *value)
{
    return matches(name, "*@(SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|PRIVATE|WEBHOOK|APIKEY|SIGNATURE)*") ||
           (matches(name, "*AUTH*") && !matches(name, "*AUTHOR?(S)?(_*)")) ||
           matches(name, "*@(TOKEN|KEY)?(_*)") ||
           matches(name, "?(*_)@(PASS|PWD|PW|PAT|DSN|JWT|KEYS)?(_*)") || matches(value, "*://*@*") ||
           matches(value, "*://*\\?*=*") ||
           matches(value, "@(hf_|sk-|ghp_|github_pat_|glpat-|xox?-|AKIA|eyJ|Bearer |-----BEGIN)*");
}

const char *st_assigned_secret(const char *value)
{
    static const char *const words[] = {"password", "passwd",  "secret",     "token",      "apikey",
                                        "api_key",  "api-key", "accountkey", "access_key", "private_key"};
    for (size_t i = 0; i < ST_COUNT(words); i++) {
        for (const char *at = value; (at = strcasestr(at, words[i]));) {
            at += strlen(words[i]);
            if (*at == '=' || strncmp(at, "\":", 2) == 0)
                return at + strspn(at, "=:\"' ");
        }
    }
    return NULL;
}

/* Letters and digits in turns. Paths and the names of revisions and runs are like that too. */
static bool looks_random(const char *name, const char *value)
{
    size_t run = 0;
    size_t numbers = 0;
    for (const char *at = value; *at && (run < SHORTEST_RANDOM || numbers < 2); at++) {
        run = isalnum((unsigned char)*at) ? run + 1 : 0;
        numbers = run ? numbers + (isdigit((unsigned char)*at) && (run == 1 || isalpha(at[-1]))) : 0;
    }
    return run >= SHORTEST_RANDOM && numbers >= 2 && !strchr("/.~:", *value) &&
           !matches(name,
                    "@(STEPTRACE_*|*@(COMMIT|SHA|REV|HASH|DIGEST|SUM|VERSION|PATH|DIR|HOST|NAME)*|*ID)");
}

bool st_variable_holds_secret(const char *name, const char *value)
{
    return st_variable_looks_secret(name, value) || st_assigned_secret(value) || looks_random(name, value);
}

/* Not SORT_KEY=input_ids, PAD_TOKEN=<|endoftext|> or the path of a file with credentials. */
bool st_variable_is_worth_hiding(const char *name, const char *value)
{
    if (!st_variable_holds_secret(name, value) || (*value == '/' && access(value, F_OK) == 0))
        return false;
    return strlen(value) >= SHORTEST_RANDOM || strpbrk(value, "0123456789") ||
           matches(name, "*@(PASS|PW|SECRET|API|AUTH|ACCESS)*");
}

bool st_variable_is_incidental(const char *name)
{
    return matches(name, "@(_|PWD|OLDPWD|SHLVL|PS[0-9]|LINES|COLUMNS|DISPLAY|LS_COLORS|COLORTERM|MAIL|"
                         "@(TERM|SSH_|TMUX|XDG_|DBUS_|LESS|VSCODE_|BASH_|PYTEST_)*)");
}

static st_task task_from(const char *index, const char *count)
{
    return (st_task){st_environment_count(index, -1), st_environment_count(count, 0)};
}

/* A batch script and an interactive shell are alone, whatever SLURM_NTASKS says of their allocation. */
static st_task slurm_task(void)
{
    st_task task = task_from("SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
    if (!task.count && (task.index > 0 || getenv("SLURM_STEP_ID")))
        task.count = st_environment_count("SLURM_NTASKS", 0);
    task.count = task.index < 0 || getenv("SLURM_PTY_PORT") ? 0 : task.count;
    return task;
}

st_task st_scheduled_task(void)
{
    st_task task = task_from("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE");
    if (task.index < 0)
        task = task_from("PMI_RANK", "PMI_SIZE");
    return task.index < 0 ? slurm_task() : task;
}

st_task st_own_task(void)
{
    st_task task = task_from("RANK", "WORLD_SIZE");
    if (task.index >= 0)
        return task;
    st_task scheduled = st_scheduled_task();
    scheduled.count = task.count && scheduled.index >= 0 ? task.count : scheduled.count;
    return scheduled;
}
