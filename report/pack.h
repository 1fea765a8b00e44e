/* A pack, and a run of one, as text or as one JSON object. */
#ifndef ST_REPORT_PACK_H
#define ST_REPORT_PACK_H

#include "pack/pack.h"
#include "report/report.h"

void st_report_pack(const st_reporter *reporter, const st_pack *pack);
void st_report_pack_run(const st_reporter *reporter, const st_pack *pack, const st_pack_run *run,
                        bool with_events);

#endif
