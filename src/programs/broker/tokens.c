/* Credentials that change: those that are read again, and tokens from an exchange. */
#include "base/text.h"
#include "base/units.h"
#include "credentials/token_cache.h"
#include "programs/broker/exchange.h"

enum {
	RENEW_AHEAD_MS = 120000,
	RENEW_PAUSE_MS = 5000,
	TURN_POLL_US = 20000,
	TURN_TIMEOUT_MS = 45000, /* the run whose turn it is may have been suspended */
	USUAL_LIFE_S = 3600
};

static bool uses_tokens(const struct route *route)
{
	enum credential_kind kind = route->credential.about.kind;
	return kind == CREDENTIAL_FEDERATION || kind == CREDENTIAL_PROFILE ||
	       kind == CREDENTIAL_GOOGLE;
}

static void set_token(struct route *route, const char *token, int64_t ends_at)
{
	secrets_learn(&broker.secrets, token);
	free(route->token);
	route->token = must_have(strdup(token));
	route->token_ends_at = ends_at;
}

int route_take_credential(struct route *route, const json_t *given, struct error *err)
{
	auto_arena struct arena older = route->credential_arena;
	struct credential *credential = &route->credential;
	const char *known_token = credential->oauth.access_token;
	route->credential_arena = (struct arena){ 0 };
	json_to_struct(&route->credential_arena, credential_members, given, credential);
	vec_each(secret, &credential->secrets)
		secrets_learn(&broker.secrets, *secret);
	const char *stored = credential->oauth.access_token;
	int64_t ends_at = credential->oauth.expires_at;
	/* Another program may have refreshed the profile, which used up our refresh token. */
	route->was_refreshed_outside = stored && known_token && route->token &&
				       !text_equal(stored, known_token) &&
				       !text_equal(stored, route->token);
	if (stored && (!route->token || route->was_refreshed_outside))
		set_token(route, stored, ends_at ? ends_at * 1000 : INT64_MAX);
	return credential->google.key && !google_token_request(&older, credential, err) ? -1 : 0;
}

bool route_has_token(const struct route *route)
{
	return route->token && wall_clock_ms() < route->token_ends_at;
}

bool route_needs_renewal(const struct route *route)
{
	return uses_tokens(route) && (!route_has_token(route) ||
				      (wall_clock_ms() > route->token_ends_at - RENEW_AHEAD_MS &&
				       steady_clock_ms() - route->renewed_at > RENEW_PAUSE_MS));
}

/* saved is what other runs may use, or NULL. */
static void end_renewal(struct route *route, json_t *saved, const char *error)
{
	if (route->provider)
		broker_post(&broker.channel, BROKER_SAVE, (uint32_t)(route - broker.routes),
			    saved ? saved : json_object(), -1);
	route->is_renewing = false;
	route->renewed_at = steady_clock_ms();
	route->generation += !error;
	route->renewed(route, error);
}

/* A token is good only where it was issued. */
static const char *issuer_of(struct arena *arena, const struct route *route)
{
	return arena_printf(arena, "%s%s",
			    authority_format(&route->server.host, route->server.port).text,
			    route->config.base);
}

/* Ends the renewal with an OAuth answer: access_token and expires_in. */
static void take_token(struct route *route, const json_t *answer, const char *error)
{
	auto_arena struct arena arena = { 0 };
	const char *grant = route->credential.oauth.grant;
	const char *token = json_get_text(answer, "access_token"),
		   *refresh = json_get_text(answer, "refresh_token");
	double life = json_number_value(json_object_get(answer, "expires_in"));
	if (error || !is_valid_secret(token)) {
		end_renewal(route, NULL,
			    error ? error : "the answer holds no token that can be used");
		return;
	}
	set_token(route, token,
		  wall_clock_ms() +
			  1000 * (life >= 1 && life < 1e9 ? (int64_t)life : USUAL_LIFE_S));
	secrets_learn(&broker.secrets, refresh);
	json_int_t ends_at = route->token_ends_at / 1000;
	json_auto_t *tokens = json_pack("{sssIss*ss}", "access_token", token, "expires_at", ends_at,
					"refresh_token", is_valid_secret(refresh) ? refresh : NULL,
					"issuer", issuer_of(&arena, route));
	end_renewal(route,
		    grant ? json_pack("{sssI}", "sealed", tokens_seal(&arena, grant, tokens),
				      "expires_at", ends_at)
			  : NULL,
		    NULL);
}

static void ask_for_token(struct route *route)
{
	auto_arena struct arena arena = { 0 };
	const char *grant = route->credential.oauth.grant;
	if (route->credential.about.kind == CREDENTIAL_GOOGLE) {
		google_ask_for_token(route, take_token);
		return;
	}
	if (!grant) {
		end_renewal(route, NULL,
			    "the token has run out, and there is no refresh token; log in again");
		return;
	}
	const char *path =
		arena_printf(&arena, "%s%s", route->config.base, route->credential.oauth.path);
	struct exchange *exchange =
		exchange_begin(route, &route->server, path, grant, "application/json", take_token);
	transfer_add_headers(&exchange->transfer, &route->credential.oauth.headers);
	transfer_start(&exchange->transfer);
}

static void ask_supervisor(evutil_socket_t fd, short what, void *argument)
{
	struct route *route = argument;
	broker_post(
		&broker.channel, BROKER_RENEW, (uint32_t)(route - broker.routes),
		json_pack("{sb}", "force", steady_clock_ms() - route->renewed_at > TURN_TIMEOUT_MS),
		-1);
}

void route_renew(struct route *route, renewal_handler *renewed)
{
	route->renewed = renewed;
	if (route->is_renewing)
		return;
	route->is_renewing = true;
	route->renewed_at = steady_clock_ms();
	ask_supervisor(-1, 0, route);
}

/* Takes the newest token that another run has got for the same grant, unless it is our own. */
static bool take_shared_token(struct route *route, const json_t *entries)
{
	auto_arena struct arena arena = { 0 };
	json_each(entry, entries) {
		json_auto_t *tokens =
			tokens_open(route->credential.oauth.grant, json_get_text(entry, "sealed"));
		const char *token = json_get_text(tokens, "access_token");
		if (!text_equal(json_get_text(tokens, "issuer"), issuer_of(&arena, route)))
			continue;
		if (route->token && text_equal(token, route->token))
			return false;
		set_token(route, token, 1000 * json_get_int(tokens, "expires_at"));
		return true;
	}
	return false;
}

void route_handle_credential(struct route *route, const json_t *message)
{
	struct error err;
	const json_t *credential = json_object_get(message, "credential");
	if (json_object_get(message, "busy")) {
		event_base_once(broker.base, -1, EV_TIMEOUT, ask_supervisor, route,
				&(struct timeval){ 0, TURN_POLL_US });
		return;
	}
	if (json_object_get(message, "error"))
		end_renewal(route, NULL, json_get_text(message, "error"));
	else if (credential && route_take_credential(route, credential, &err) < 0)
		end_renewal(route, NULL, err.text);
	else if (!uses_tokens(route) ||
		 ((route->was_refreshed_outside ||
		   take_shared_token(route, json_object_get(message, "tokens"))) &&
		  route_has_token(route)))
		end_renewal(route, NULL, NULL);
	else
		ask_for_token(route);
}

static void on_first_token(struct route *route, const char *error)
{
	auto_arena struct arena arena = { 0 };
	if (error)
		broker_give_up(
			arena_printf(&arena, "the model's credential gives no token: %s", error));
	if (route->credential.about.kind == CREDENTIAL_GOOGLE)
		google_check_permissions(route);
	else
		broker_end_launch_step();
}

void route_launch(struct route *route)
{
	if (!uses_tokens(route) || route_has_token(route))
		return;
	broker.launch_steps++;
	route_renew(route, on_first_token);
}
