#include "capture/library/vitals.h"

#include "base/environment.h"
#include "capture/library/spool.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

static st_vitals unshared;
static st_vitals *_Atomic vitals = &unshared;

static int32_t this_thread(void)
{
    static _Thread_local int32_t id;
    return id ? id : (id = gettid());
}

static void find_python(st_python_roots *roots)
{
    const unsigned long *version = dlsym(RTLD_DEFAULT, "Py_Version");
    void *(*main_interpreter)(void) = NULL;
    *(void **)&main_interpreter = dlsym(RTLD_DEFAULT, "PyInterpreterState_Main"); /* needs no GIL */
    if (version && main_interpreter)
        *roots = (st_python_roots){.version = *version,
                                   .runtime = (uintptr_t)dlsym(RTLD_DEFAULT, "_PyRuntime"),
                                   .interpreter = (uintptr_t)main_interpreter(),
                                   .code_type = (uintptr_t)dlsym(RTLD_DEFAULT, "PyCode_Type")};
    dlerror();
}

/* MPI and UCX let any process trace theirs, to copy between ranks. There is no way to read that setting. */
static bool may_have_chosen_a_tracer(void)
{
    void *copier = dlopen("libuct_cma.so.0", RTLD_LAZY | RTLD_NOLOAD);
    if (copier)
        dlclose(copier);
    dlerror();
    return copier || getenv("OMPI_COMM_WORLD_RANK") || getenv("PMI_RANK") || getenv("PMIX_RANK");
}

/* A process may open its own memory even where ptrace is forbidden, and the descriptor can be handed on.
 * Registers do need ptrace, which Yama allows only to ancestors and to the process named here. */
static void let_recorder_look(st_link *link)
{
    struct ucred recorder;
    if (getsockopt(link->socket, SOL_SOCKET, SO_PEERCRED, &recorder, &(socklen_t){sizeof recorder}) != 0 ||
        recorder.uid != getuid())
        return;
    if (recorder.pid > 0 && !may_have_chosen_a_tracer())
        prctl(PR_SET_PTRACER, recorder.pid);
    int memory = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
    if (memory >= 0) {
        st_link_send(link, (st_message){.kind = ST_MEMORY_READY}, memory);
        close(memory);
    }
}

void st_vitals_open(st_link *link, const char *directory)
{
    int file = st_within_file_limit(sizeof(st_vitals)) ? memfd_create("steptrace-vitals", MFD_CLOEXEC) : -1;
    if (file < 0)
        return;
    st_vitals *shared = ftruncate(file, sizeof *shared) == 0
                            ? mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                            : MAP_FAILED;
    if (shared != MAP_FAILED) {
        for (st_anomaly kind = 0; kind < ST_ANOMALIES; kind++)
            shared->anomalies[kind] = -1;
        shared->trainer = this_thread();
        shared->ranks = st_own_task().count;
        find_python(&shared->python);
        snprintf(shared->directory, sizeof shared->directory, "%s", directory ? directory : "");
        vitals = shared;
        let_recorder_look(link);
        st_link_send(link, (st_message){.kind = ST_VITALS_READY}, file);
    }
    close(file);
}

void steptrace_progress(void)
{
    vitals->moves++;
}

void st_vitals_note_commit(const st_entry *entry)
{
    if (entry->kind == STEPTRACE_FAILURE || entry->kind == STEPTRACE_EXIT)
        vitals->ending = true;
    if (!st_entry_is_move(entry))
        return;
    if (st_entry_is_point(entry))
        vitals->trainer = this_thread();
    vitals->step = entry->step + (entry->kind == STEPTRACE_UPDATE);
    vitals->moves++;
}

void st_vitals_note_append(const st_entry *entry)
{
    bool completes = entry->kind == STEPTRACE_COMPLETED && !(entry->flags & STEPTRACE_FAILED);
    if (completes && this_thread() == vitals->trainer)
        vitals->moves++;
    else if (completes || st_entry_is_move(entry))
        vitals->arrivals++;
}

void st_vitals_note_anomaly(st_anomaly kind, int64_t step)
{
    if (vitals->anomalies[kind] < 0)
        vitals->anomalies[kind] = step;
}

st_costs *st_vitals_costs(void)
{
    return &vitals->costs;
}

void st_vitals_note_stop(void)
{
    vitals->stopped = true;
}

void st_vitals_leave(void)
{
    vitals = &unshared;
}
