-- The chance that k of n samples, drawn without replacement, are all among m given ones: C(m, k) / C(n, k).
create or replace macro all_drawn(m, n, k) as
case when m < k then 0 else list_product(list_transform(range(k), lambda i: (m - i) / (n - i))) end;
