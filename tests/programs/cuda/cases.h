// `CASE(name) { ... }` is run when the program's first argument is that name.
#pragma once
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct Case {
    const char *name;
    void (*run)();
    Case *next;
    static inline Case *first;
    Case(const char *name, void (*run)()) : name(name), run(run), next(first) { first = this; }
};

#define CASE(name) static void name(); static Case name##_case(#name, name); static void name()
#define EXPECT(truth) do if (!(truth)) printf("line %d: not %s\n", __LINE__, #truth), exit(3); while (0)
#define OK(call) EXPECT((call) == cudaSuccess)

static int run_case(const char *name) {
    for (Case *each = Case::first; each; each = each->next)
        if (!strcmp(each->name, name)) return each->run(), puts("done"), 0;
    return 4;
}
