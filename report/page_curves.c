/* The data of the page's charts and of its map. */
#include "report/page_parts.h"

#include <math.h>
#include <stdlib.h>

static json_object *list_of(const double *numbers, size_t count)
{
    json_object *list = json_object_new_array_ext((int)count);
    for (size_t i = 0; i < count; i++)
        json_object_array_add(list, st_json_real(numbers[i]));
    return list;
}

static json_object *bin(const st_tally_of_numbers *numbers)
{
    bool any = numbers->count > 0;
    const double parts[] = {any ? numbers->low : NAN, any ? numbers->sum / numbers->count : NAN,
                            any ? numbers->high : NAN, numbers->non_finite};
    return list_of(parts, ST_COUNT(parts));
}

/* Each bin is [lowest, mean, highest, how many are not finite]. */
static json_object *curve(const st_curve *drawn)
{
    json_object *loss = json_object_new_array();
    json_object *norm = json_object_new_array();
    for (int64_t i = 0; i < drawn->bins.count; i++) {
        json_object_array_add(loss, bin(&drawn->columns[i].loss));
        json_object_array_add(norm, bin(&drawn->columns[i].norm));
    }
    return ST_JSON({"first", st_json_count(drawn->bins.first)}, {"width", st_json_count(drawn->bins.width)},
                   {"loss", loss}, {"norm", norm});
}

/* Each cell is [marks, seconds, loss, norm]. */
static json_object *cells(const st_view *view)
{
    json_object *list = json_object_new_array();
    for (size_t i = 0; i < view->rows * (size_t)view->curve.bins.count; i++) {
        const st_cell *cell = &view->cells[i];
        const double parts[] = {cell->marks, round(cell->seconds * 1e6) / 1e6, cell->loss, cell->norm};
        json_object_array_add(list, list_of(parts, ST_COUNT(parts)));
    }
    return list;
}

json_object *st_page_views(const st_story *story)
{
    json_object *list = json_object_new_array();
    for (size_t i = 0; i < ST_VIEWS && story->curves.views[i].curve.bins.count; i++) {
        const st_view *view = &story->curves.views[i];
        st_curve good = st_likeness_curve(&story->saved.good, i);
        json_object_array_add(
            list, ST_JSON_EXTEND(curve(&view->curve), {"good", good.bins.count ? curve(&good) : NULL},
                                 {"ranks_per_row", st_json_count((int64_t)view->ranks_per_row)},
                                 {"cells", cells(view)}));
        free(good.columns);
    }
    return list;
}
