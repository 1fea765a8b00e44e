/* The environment that brings the adapter and the library into a job. */
#ifndef ST_JOB_H
#define ST_JOB_H

#include "base/files.h"

typedef struct {
    st_path library, boot, isolation;
    st_path probe; /* empty in a build without CUDA */
} st_installation;

bool st_installation_find(st_installation *installation, st_error *error);

/* The rest change this process's environment, so they belong between fork and exec. */

/* Removes what an enclosing steptrace set. */
void st_job_clear_environment(void);
void st_job_add_adapter(const st_installation *installation);
void st_job_add_probe(const st_installation *installation);
void st_job_prepend(const char *name, const char *path);
void st_job_set_number(const char *name, int64_t number);

#endif
