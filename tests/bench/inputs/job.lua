assert(jit.status())
local lines, counts = {}, {}
for line in io.lines("words.txt") do
  lines[#lines + 1] = line
  for word in line:gmatch("%a+") do
    counts[word] = (counts[word] or 0) + 1
  end
end
local hash = 0
for _, line in ipairs(lines) do
  for i = 1, #line do
    hash = (hash * 31 + line:byte(i)) % 1000000007
  end
end
print(#lines, counts[lines[1]:match("%a+")], hash)
