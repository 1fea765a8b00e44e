#include "capture/recorder/symbols.h"

#include "base/demangle.h"
#include "base/files.h"

#include <dwarf.h>
#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    const char *object, *directory, *file;
    int line;
} place;

static void add_known(st_log *known, uint64_t address, const place *at, const char *function)
{
    char *readable = st_demangle(function);
    st_path file = "";
    if (at->file && at->file[0] != '/' && at->directory)
        st_path_set(file, "%s/%s", at->directory, at->file);
    st_entry entry = {.stream = address, .line = at->file ? at->line : 0};
    entry.name = st_log_intern(known, readable ? readable : function);
    entry.module = st_log_intern(known, at->object);
    entry.file = st_log_intern(known, *file ? file : at->file);
    st_log_add_entry(known, entry);
    free(readable);
}

static Dwarf_Word number_of(Dwarf_Die *scope, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number = 0;
    return dwarf_formudata(dwarf_attr(scope, name, &attribute), &number) == 0 ? number : 0;
}

/* Leaves `at` where the outermost inlined function was called. */
static void add_inlined(st_log *known, Dwfl_Module *module, uint64_t address, place *at)
{
    Dwarf_Addr bias = 0;
    Dwarf_Die *unit = dwfl_module_addrdie(module, address, &bias);
    Dwarf_Files *files = NULL;
    Dwarf_Die *innermost = NULL;
    Dwarf_Die *scopes = NULL;
    int count = 0;
    if (unit && dwarf_getsrcfiles(unit, &files, NULL) == 0 &&
        dwarf_getscopes(unit, address - bias, &innermost) > 0)
        count = dwarf_getscopes_die(innermost, &scopes);
    for (int i = 0; i < count; i++) {
        if (dwarf_tag(&scopes[i]) != DW_TAG_inlined_subroutine)
            continue;
        const char *name = dwarf_diename(&scopes[i]);
        add_known(known, address, at, name ? name : "?");
        at->file = dwarf_filesrc(files, number_of(&scopes[i], DW_AT_call_file), NULL, NULL);
        at->line = (int)number_of(&scopes[i], DW_AT_call_line);
    }
    free(innermost);
    free(scopes);
}

static void look_up(st_symbols *symbols, uint64_t address)
{
    Dwfl_Module *module = dwfl_addrmodule(symbols->modules, address);
    Dwarf_Addr base = 0;
    place at = {.object = module ? dwfl_module_info(module, NULL, &base, NULL, NULL, NULL, NULL, NULL) : "?"};
    Dwfl_Line *line = module ? dwfl_module_getsrc(module, address) : NULL;
    if (line) {
        at.file = dwfl_lineinfo(line, NULL, &at.line, NULL, NULL, NULL);
        at.directory = dwfl_line_comp_dir(line);
        add_inlined(&symbols->known, module, address, &at);
    }
    const char *name = module ? dwfl_module_addrname(module, address) : NULL;
    char *function = name ? st_format("%.*s", (int)strcspn(name, "@"), name) /* without its version */
                          : st_format("0x%" PRIx64, address - base);
    add_known(&symbols->known, address, &at, function);
    free(function);
}

void st_symbols_add_frames(st_symbols *symbols, st_log *log, st_entry *entry, uint64_t address)
{
    const st_log *known = &symbols->known;
    size_t i = st_map_get(&symbols->first_known, address);
    if (i == ST_NONE) {
        i = known->entries.count;
        st_need(st_map_set(&symbols->first_known, address, i));
        look_up(symbols, address);
    }
    for (; i < known->entries.count && known->entries.items[i].stream == address; i++) {
        const st_entry *found = &known->entries.items[i];
        entry->name = st_log_intern(log, st_log_text(known, found->name));
        entry->module = st_log_intern(log, st_log_text(known, found->module));
        entry->file = st_log_intern(log, st_log_text(known, found->file));
        entry->line = found->line;
        st_log_add_entry(log, *entry);
        entry->ordinal++;
    }
}

void st_symbols_free(st_symbols *symbols)
{
    st_log_free(&symbols->known);
    st_map_free(&symbols->first_known);
}
