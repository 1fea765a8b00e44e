#include "capture/recorder/native_stacks.h"

#include "capture/recorder/proc.h"
#include "capture/recorder/registers.h"
#include "capture/recorder/symbols.h"
#include "store/rank.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

enum {
    MOST_FRAMES = 512
};

typedef struct {
    Dwfl *modules;
    st_symbols symbols;
    st_sample sample;
    uint64_t addresses[MOST_FRAMES];
    size_t count;
} unwinder;

static pid_t list_no_threads(Dwfl *modules, void *self, void **thread)
{
    (void)modules, (void)self, (void)thread;
    return 0;
}

static bool get_thread(Dwfl *modules, pid_t id, void *self, void **thread)
{
    (void)modules, (void)id;
    *thread = self;
    return true;
}

static bool read_word(Dwfl *modules, Dwarf_Addr address, Dwarf_Word *word, void *argument)
{
    (void)modules;
    const st_sample *sample = &((unwinder *)argument)->sample;
    uint64_t offset = address - sample->registers[ST_STACK_POINTER];
    if (offset >= sample->size || sample->size - offset < sizeof *word)
        return st_read_at(sample->memory, word, sizeof *word, address);
    memcpy(word, sample->stack + offset, sizeof *word);
    return true;
}

static bool set_registers(Dwfl_Thread *thread, void *argument)
{
    const st_sample *sample = &((unwinder *)argument)->sample;
    const Dwarf_Word *all = sample->registers;
    if (sample->has_all)
        return dwfl_thread_state_registers(thread, 0, ST_REGISTERS, all);
    return dwfl_thread_state_registers(thread, ST_STACK_POINTER, 1, all + ST_STACK_POINTER) &&
           dwfl_thread_state_registers(thread, ST_PROGRAM_COUNTER, 1, all + ST_PROGRAM_COUNTER);
}

/* libdw's own search may ask a debuginfod server, and a stalled job cannot wait for a download. */
static int find_no_debug_file(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
                              const char *file, const char *link, GElf_Word checksum, char **found)
{
    (void)module, (void)data, (void)name, (void)base, (void)file, (void)link, (void)checksum, (void)found;
    return -1;
}

static bool open_modules(unwinder *self)
{
    static const Dwfl_Callbacks finders = {.find_elf = dwfl_linux_proc_find_elf,
                                           .find_debuginfo = find_no_debug_file};
    static const Dwfl_Thread_Callbacks readers = {.next_thread = list_no_threads,
                                                  .get_thread = get_thread,
                                                  .memory_read = read_word,
                                                  .set_initial_registers = set_registers};
    self->modules = self->symbols.modules = dwfl_begin(&finders);
    return self->modules && dwfl_linux_proc_report(self->modules, self->sample.process) == 0 &&
           dwfl_report_end(self->modules, NULL, NULL) == 0 &&
           dwfl_attach_state(self->modules, NULL, self->sample.process, &readers, self);
}

static int note_frame(Dwfl_Frame *frame, void *argument)
{
    unwinder *self = argument;
    Dwarf_Addr address;
    bool is_exact;
    if (!dwfl_frame_pc(frame, &address, &is_exact))
        return DWARF_CB_ABORT;
    self->addresses[self->count++] = address - !is_exact; /* a return address lies after its call */
    return self->count < MOST_FRAMES ? DWARF_CB_OK : DWARF_CB_ABORT;
}

/* The function that starts a thread declares that it has no return address. */
static bool is_outermost(Dwfl *modules, uint64_t address)
{
    Dwfl_Module *module = dwfl_addrmodule(modules, address);
    Dwarf_Addr bias = 0;
    Dwarf_CFI *rules = module ? dwfl_module_eh_cfi(module, &bias) : NULL;
    Dwarf_Frame *frame = NULL;
    Dwarf_Op room[3];
    Dwarf_Op *rule = NULL;
    size_t length = 0;
    bool is_last = rules && dwarf_cfi_addrframe(rules, address - bias, &frame) == 0 &&
                   dwarf_frame_register(frame, ST_PROGRAM_COUNTER, room, &rule, &length) == 0 && length == 0;
    free(frame);
    return is_last;
}

/* True if it reached the thread's start. */
static bool unwind(unwinder *self)
{
    self->count = 0;
    dwfl_getthread_frames(self->modules, self->sample.thread, note_frame, self);
    return self->count && is_outermost(self->modules, self->addresses[self->count - 1]);
}

/* The job may be in a namespace of its own, and Python knows only the id that it has there. */
static pid_t id_within_job(pid_t process, pid_t thread)
{
    char status[4096];
    st_proc_read(st_proc_thread_file(process, thread, "status").text, status, sizeof status);
    const char *line = strstr(status, "\nNSpid:");
    const char *last = line ? memrchr(line + 1, '\t', strcspn(line + 1, "\n")) : NULL;
    return last ? (pid_t)strtol(last, NULL, 10) : thread;
}

static bool add_thread(unwinder *self, st_log *log, pid_t thread)
{
    st_sample *sample = &self->sample;
    sample->thread = thread;
    if (!st_sample_take(sample))
        return errno == ENOENT || errno == ESRCH; /* it has ended since it was listed */
    /* Code that keeps a frame pointer cannot be unwound without that register. */
    if (!unwind(self) && !sample->has_all && sample->may_be_halted && st_sample_halt(sample))
        unwind(self);
    char name[64];
    st_proc_read(st_proc_thread_file(sample->process, thread, "comm").text, name, sizeof name);
    name[strcspn(name, "\n")] = '\0';
    st_entry entry = {
        .kind = STEPTRACE_FRAME, .stream = (uint64_t)id_within_job(sample->process, thread), .parent = -1};
    entry.detail = st_log_intern(log, name);
    for (size_t i = 0; i < self->count; i++)
        st_symbols_add_frames(&self->symbols, log, &entry, self->addresses[i]);
    return true;
}

static void move_to_front(st_numbers *threads, pid_t process, pid_t first)
{
    for (size_t i = 1; i < threads->count; i++) {
        int64_t thread = threads->items[i];
        if (id_within_job(process, (pid_t)thread) == first) {
            threads->items[i] = threads->items[0];
            threads->items[0] = thread;
        }
    }
}

bool st_native_stacks(pid_t process, int memory, pid_t first, void (*deliver)(st_log *, void *),
                      void *argument, st_error *error)
{
    unwinder *self = st_allocate(1, sizeof *self);
    self->sample.process = process;
    self->sample.memory = memory;
    st_numbers threads = {0};
    bool whole =
        (open_modules(self) && st_list_numbered(st_proc_file(process, "task").text, "%" PRId64, &threads)) ||
        st_fail(error, "native stacks are missing: the process cannot be seen in /proc");
    move_to_front(&threads, process, first);
    for (size_t i = 0; i < threads.count; i++) {
        st_log log = {0};
        if (add_thread(self, &log, (pid_t)threads.items[i]))
            deliver(&log, argument);
        else if (errno == EPERM || errno == EACCES)
            whole = st_fail(error, "native stacks are missing: ptrace is forbidden, or a debugger is "
                                   "attached. Next: in a container, add the capability SYS_PTRACE");
        else if (whole)
            whole = st_fail(error, "the native stack of thread %" PRId64 " is missing: %s", threads.items[i],
                            strerror(errno));
        st_log_free(&log);
    }
    free(threads.items);
    st_symbols_free(&self->symbols);
    dwfl_end(self->modules);
    free(self);
    return whole;
}
