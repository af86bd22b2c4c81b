#include "header_list.h"

struct header_list {
    ngx_str_t text; /* behind the names, which point into it */
    size_t count;
    ngx_str_t names[];
};

struct header_list *header_list_new(struct text names)
{
    size_t count = 0;

    for (size_t i = 0; i < names.length; i++)
        count += names.data[i] == ' ';

    struct header_list *list = malloc(sizeof(*list) + count * sizeof(ngx_str_t) + names.length);
    if (!list)
        return NULL;
    list->text = (ngx_str_t){names.length, memcpy(list->names + count, names.data, names.length)};
    list->count = 0;
    for (u_char *start = list->text.data, *at = start; list->count < count; at++) {
        if (*at == ' ') {
            list->names[list->count++] = (ngx_str_t){at - start, start};
            start = at + 1;
        }
    }
    return list;
}

ngx_str_t header_list_text(const struct header_list *list)
{
    return list ? list->text : (ngx_str_t)ngx_null_string;
}

static bool has(const struct header_list *list, const ngx_table_elt_t *header)
{
    for (const ngx_str_t *name = list->names; name < list->names + list->count; name++) {
        if (name->len == header->key.len && !ngx_memcmp(name->data, header->lowcase_key, name->len))
            return true;
    }
    return false;
}

/* Returns the length of the lines, and writes them unless `out` is NULL. */
static inline size_t copy_lines(const struct header_list *list, ngx_http_request_t *r, u_char *out)
{
    size_t length = 0;

    for (ngx_list_part_t *part = &r->headers_in.headers.part; part; part = part->next) {
        const ngx_table_elt_t *header = part->elts;

        for (const ngx_table_elt_t *end = header + part->nelts; header < end; header++) {
            if (!header->hash || !has(list, header))
                continue;
            length += header->key.len + header->value.len + 2;
            if (!out)
                continue;
            out = ngx_cpymem(out, header->key.data, header->key.len);
            *out++ = ':';
            out = ngx_cpymem(out, header->value.data, header->value.len);
            *out++ = '\n';
        }
    }
    return length;
}

bool header_list_select(const struct header_list *list, ngx_http_request_t *r, ngx_str_t *lines)
{
    size_t length = list ? copy_lines(list, r, NULL) : 0;
    u_char *data = length ? ngx_pnalloc(r->pool, length) : NULL;

    *lines = (ngx_str_t){data ? copy_lines(list, r, data) : 0, data};
    return data || !length;
}
