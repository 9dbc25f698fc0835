-- Finds the few users whose IDs have capitals, such as imported ones, by a name in any case.
CREATE INDEX users_with_capitals ON users (lower(user_id)) WHERE user_id != lower(user_id);
