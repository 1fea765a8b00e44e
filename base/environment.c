#include "base/environment.h"

#include <fnmatch.h>
#include <stddef.h>

static bool matches(const char *text, const char *patterns)
{
    return fnmatch(patterns, text, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

bool st_variable_matters(const char *name)
{
    return matches(name,
                   "@(OMP|GOMP|KMP|MKL|OPENBLAS|DNNL|ONEDNN|ATEN|TORCH|PYTORCH|TORCHINDUCTOR|TORCHDYNAMO|"
                   "TRITON|CUBLAS|CUBLASLT|CUDNN|NCCL|GLOO|NVTE|ACCELERATE|FSDP|DS)_*") ||
           matches(name, "@(PYTHONPATH|PYTHONHOME|PYTHONHASHSEED|PYTHONOPTIMIZE|PYTHONNOUSERSITE|"
                         "PYTHONSAFEPATH|LD_LIBRARY_PATH|LD_PRELOAD|NVIDIA_TF32_OVERRIDE|"
                         "CUDA_DEVICE_MAX_CONNECTIONS|RANK|LOCAL_RANK|WORLD_SIZE|LOCAL_WORLD_SIZE)");
}

bool st_variable_looks_secret(const char *name, const char *value)
{
    return matches(name,
                   "*@(SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|AUTH|PRIVATE|WEBHOOK|APIKEY|SIGNATURE)*") ||
           matches(name, "*@(TOKEN|KEY)?(_*)") ||
           matches(name, "?(*_)@(PASS|PWD|PW|PAT|DSN|JWT|KEYS)?(_*)") || matches(value, "*://*@*") ||
           matches(value, "*://*\\?*=*") ||
           matches(value, "@(hf_|sk-|ghp_|github_pat_|glpat-|xox?-|AKIA|eyJ|Bearer |-----BEGIN)*");
}

bool st_variable_is_incidental(const char *name)
{
    return matches(name, "@(_|PWD|OLDPWD|SHLVL|PS[0-9]|LINES|COLUMNS|DISPLAY|LS_COLORS|COLORTERM|MAIL|"
                         "@(TERM|SSH_|TMUX|XDG_|DBUS_|LESS|VSCODE_|BASH_|PYTEST_)*)");
}
