#include "programs/doctor/findings.h"

#include "base/text.h"

static void add_once(struct arena *arena, finding_list *list, struct finding finding)
{
	if (!vec_any(known, list, text_equal(known->problem, finding.problem)))
		vec_push(arena, list, finding);
}

void finding_add(struct findings *findings, const char *check, const char *remedy,
		 const char *format, ...)
{
	va_list args;
	va_start(args, format);
	const char *problem = arena_vprintf(findings->arena, format, args);
	va_end(args);
	add_once(findings->arena, &findings->list, (struct finding){ check, problem, remedy });
}

void warning_add(struct findings *findings, const char *check, const char *remedy,
		 const char *format, ...)
{
	va_list args;
	va_start(args, format);
	const char *problem = arena_vprintf(findings->arena, format, args);
	va_end(args);
	add_once(findings->arena, &findings->warnings, (struct finding){ check, problem, remedy });
}

json_t *findings_to_json(const finding_list *findings)
{
	json_t *list = json_array();
	vec_each(finding, findings)
		json_push(list, json_pack("{sssoso}", "check", finding->check, "problem",
					  json_text(finding->problem), "remedy",
					  json_text(finding->remedy)));
	return list;
}
